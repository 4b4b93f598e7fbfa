/* A line that a test plays: each write is printed as ">" and hex, and one line of hex is read as what arrives.
 * Time passes only while nothing arrives, so a time-out costs nothing. */
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

static uint8_t arrived[1 << 16];
static uint16_t head, tail;
static uint32_t clock_ms;

static int digit(int letter) { return letter <= '9' ? letter - '0' : letter - 'a' + 10; }

static void send_bytes(void *context, const uint8_t *bytes, size_t count) {
    int letter;
    putchar('>');
    for (; count--; bytes++) {
        putchar("0123456789abcdef"[*bytes >> 4]);
        putchar("0123456789abcdef"[*bytes & 15]);
    }
    putchar('\n');
    fflush(stdout);
    while ((letter = getchar()) != '\n') {
        if (letter == EOF) exit(5);
        arrived[tail++] = (uint8_t)(digit(letter) << 4 | digit(getchar()));
    }
}

static int read_byte(void *context) {
    if (head != tail) return arrived[head++];
    clock_ms += 50;
    return -1;
}

static uint32_t milliseconds(void *context) { return clock_ms; }

fb_port open_port(void) { return (fb_port){send_bytes, read_byte, milliseconds, NULL}; }
