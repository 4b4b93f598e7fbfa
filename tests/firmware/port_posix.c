/* The serial port named `port` in the working folder, which must be in raw mode. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "board.h"

static struct pollfd line = {-1, POLLIN, 0};

static void send_bytes(void *context, const uint8_t *bytes, size_t count) {
    if (write(line.fd, bytes, count) != (ssize_t)count) exit(5);
}

static int read_byte(void *context) {
    uint8_t byte;
    return poll(&line, 1, 1) > 0 && read(line.fd, &byte, 1) == 1 ? byte : -1;
}

static uint32_t milliseconds(void *context) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint32_t)(time.tv_sec * 1000 + time.tv_nsec / 1000000);
}

fb_port open_port(void) {
    if ((line.fd = open("port", O_RDWR | O_NOCTTY)) < 0) exit(5);
    return (fb_port){send_bytes, read_byte, milliseconds, NULL};
}
