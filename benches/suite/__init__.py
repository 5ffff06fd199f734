"""The CPU benchmark's driver. Start it through `benches/run`."""
