/* UART 0 and SysTick of the Cortex-M3 board that QEMU calls mps2-an385. Files and printing use semihosting. */
#include "board.h"

#define UART ((volatile uint32_t *)0x40004000)
#define SYSTICK ((volatile uint32_t *)0xE000E010)
#define HERTZ 25000000
enum { DATA, STATE, CONTROL, DIVIDER = 4, TX_FULL = 1, RX_FULL = 2 };

static volatile uint32_t ticks;

static void tick(void) { ticks++; }

extern void _start(void);
__attribute__((section(".vectors"), used)) static void (*const vectors[16])(void) = {
    (void (*)(void))0x20010000, _start, [15] = tick};

static void send_bytes(void *context, const uint8_t *bytes, size_t count) {
    while (count--) {
        while (UART[STATE] & TX_FULL) {}
        UART[DATA] = *bytes++;
    }
}

static int read_byte(void *context) {
    if (!(UART[STATE] & RX_FULL)) __asm__ volatile("wfi"); /* QEMU holds the next byte back, so none is missed */
    return UART[STATE] & RX_FULL ? (int)(UART[DATA] & 0xFF) : -1;
}

static uint32_t milliseconds(void *context) { return ticks; }

fb_port open_port(void) {
    UART[DIVIDER] = HERTZ / 115200;
    UART[CONTROL] = 3; /* send and receive */
    SYSTICK[1] = HERTZ / 1000 - 1;
    SYSTICK[0] = 7; /* count the core's clock, and interrupt */
    return (fb_port){send_bytes, read_byte, milliseconds, NULL};
}
