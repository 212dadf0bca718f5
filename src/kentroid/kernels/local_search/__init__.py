"""Local search beyond Lloyd's fixed points: center swaps, repaired by Hartigan moves. `swap` is the entry point."""
