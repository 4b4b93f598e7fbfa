"""Where answers go, other than standard output: a CSV file, an MQTT broker, and a folder of frames to look at."""
