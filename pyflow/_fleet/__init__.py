"""`pyflow worker`: takes a fleet's turns from Temporal, and runs them with a vendor of its own.

`serving` sets a worker up, `worker` is its end of Temporal, and `dispatcher` runs each turn. The
other end is a vendor like any other, `vendors/_temporal`, which also has what both ends speak.
"""
