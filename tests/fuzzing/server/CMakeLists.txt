# The server's parsers.
