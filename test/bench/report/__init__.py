"""Runs the benchmark programs in turns, and reports on them. Start it through tools/bench."""
