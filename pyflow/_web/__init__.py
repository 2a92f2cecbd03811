"""The web page: a thin front over `_api`, served on loopback to whoever holds a token.

server     binds the port and runs uvicorn
authentication    lets a request in, and says who is asking
app        the table of routes
endpoint   turns a plain function into a route
runs, questions, suggestions, decisions    those functions
views      a run and its calls as the page wants them
static/    the page: HTML, CSS and ES modules, served as they are written
"""
