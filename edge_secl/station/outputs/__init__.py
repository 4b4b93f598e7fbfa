"""Where answers go, other than standard output. An output is a file here, and a line in `OUTPUTS`."""

from edge_secl.station.outputs import keeper, mqtt, table

# Each takes the settings and the source, and gives an `Output` if they ask for one.
OUTPUTS = [mqtt.output, keeper.output, table.output]
