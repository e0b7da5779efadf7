"""One module a label format. Readers turn a parsed document into entries, and know nothing of where images lie."""
