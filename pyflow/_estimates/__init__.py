"""What calls will cost, going by what the same place in the same flow has cost before.

prices     the priced calls of a project's runs, and the estimate that they give
in_flight  holding calls back, so that those under way cannot take a run far past `max_cost`
advice     an estimate in words, and the limits that would let a braked run finish
"""
