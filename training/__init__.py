"""What the scripts in `examples/` run. Each `train_*` takes a script's flags and returns the output folder."""
