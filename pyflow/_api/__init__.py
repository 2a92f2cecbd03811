"""All that the fronts may call: Python, the command line, the web page, MCP and the test tools.

Fronts import nothing private but this package and `_base`. What they need of a lower layer as it
is, such as a type, is named in a module's `__all__` here.
"""
