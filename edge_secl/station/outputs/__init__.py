"""Where answers go, other than standard output. An output is a file here, and a line in `OUTPUTS`."""

from edge_secl.station.outputs import history, keeper, modbus, mqtt, saved, table

# Each takes the settings, the source and the controls, and returns an `Output` if the settings ask for one. Answers
# reach them in this order, with the PLC first because it can wait the least.
OUTPUTS = [modbus.output, history.output, mqtt.output, keeper.output, table.output, saved.output]
