#include "firmware_bridge.h"

/* Each of the port_*.c files is one line to the bridge. */
fb_port open_port(void);
