"""Runs on behalf of a client that is trusted less than the operator who let it in.

allowance   what the operator allows, over all of the client's runs together
seats       `parallel`, slots, the spawn rate and quotas, shared among those runs
host        those runs, going on in this process: started once, waited for, stopped
turns       a hire: a run of the flow in `hire`, which is one turn of a conversation
flows       a run of any other flow
overview    the terms, what is left of them, and the latest runs
"""
