"""The services of a running plant: ingest, bus, stages, store, index and gateway."""
