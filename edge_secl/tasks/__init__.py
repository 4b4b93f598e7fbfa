"""What a task answers: a folder for each kind, and the Gaussian, calibration and metrics that kinds share."""
