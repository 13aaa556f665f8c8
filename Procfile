ingest: listory worker --except removals --port ${PORT:-9101}
scrub: listory worker removals --port ${PORT:-9102}
web: listory serve --port ${PORT:-8000}
# history: listory worker --history --port ${PORT:-9103}
