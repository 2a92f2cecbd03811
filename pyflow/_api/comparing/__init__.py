"""Two runs or attempts side by side.

attempts     a run as it stood after one of its attempts: `RUN@2`
pairs        their agent calls in pairs, and the totals
differences  where two values differ, field by field and line by line
"""
