/* The C decoder on its own: each sound frame of standard input is encoded again on standard output. */
#include <stdio.h>

#include "firmware_bridge.c"

int main(void) {
    static fb_link link;
    int byte;
    while ((byte = getchar()) != EOF) {
        if (!receive(&link, (uint8_t)byte)) continue;
        memset(link.out, 0xAA, sizeof link.out);
        memcpy(link.out + AT_PAYLOAD, link.in + AT_PAYLOAD, link.payload_size);
        seal(link.out, link.in[AT_KIND], get(link.in + AT_NUMBER, 3), link.payload_size);
        fwrite(link.out, 1, link.payload_size + (size_t)OVERHEAD, stdout);
    }
    return 0;
}
