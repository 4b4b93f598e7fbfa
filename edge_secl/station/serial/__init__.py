"""What `edge-secl bridge` puts behind `firmware_bridge`: the model, the capture folder and learning."""
