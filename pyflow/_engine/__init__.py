"""One attempt: the main loop, resume, replay and the ending. It knows effects, and no kind."""
