"""The web page: a thin front over `_api`, served on loopback to whoever holds a token.

server          binds the port and runs uvicorn
authentication  lets a request in, and says who is asking
app             the table of routes
endpoint        turns a plain function into a route
runs, live_calls, files, comparing, steering, questions, suggestions, decisions    those functions
views           a run and its calls as the page wants them
markdown        an artifact as elements
hiding          what a viewer is not told
static/         the page: Preact components and CSS, served as they are written
  base/         requests, the address, hooks and the widgets that every page uses
  runs/, calls/, decisions/    the views of each
  reading/      texts, data, diffs and transcripts
  styles/       the CSS
  lib/          its libraries, put there by `.ci/update-page-libraries`
"""
