/* Runs the ESP32 sketch on a PC: one loop for each JPEG file named. It prints each level that the LED's pin is set to. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern "C" {
#include "../board.h"
}

enum { LOW, HIGH, OUTPUT };
static fb_port line;

struct {
    void begin(uint32_t) { line = open_port(); }
    void write(const uint8_t *bytes, size_t count) { line.write(NULL, bytes, count); }
    void println(const char *text) { puts(text); }
    bool available() { return true; }
    int read() { return line.read(NULL); }
} Serial;

struct {
    void restart() { exit(1); }
} ESP;

uint32_t millis() { return line.millis(NULL); }
void delay(uint32_t) {}
void pinMode(uint8_t, int) {}
void digitalWrite(uint8_t, int level) { puts(level == LOW ? "low" : "high"); }

#include "Esp32Camera.ino"

static const char *next_file;

int esp_camera_init(const camera_config_t *config) { return config->pixel_format == PIXFORMAT_JPEG ? ESP_OK : -1; }

/* On the heap, so that the sanitizers catch a picture that is used after its return, or never returned. */
camera_fb_t *esp_camera_fb_get() {
    const size_t most = 1 << 20;
    FILE *file = fopen(next_file, "rb");
    if (!file) return NULL;
    camera_fb_t *picture = new camera_fb_t{new uint8_t[most], 0};
    picture->len = fread(picture->buf, 1, most, file);
    fclose(file);
    return picture;
}

void esp_camera_fb_return(camera_fb_t *picture) {
    delete[] picture->buf;
    delete picture;
}

int main(int count, char **files) {
    setup();
    for (int i = 1; i < count; i++) {
        next_file = files[i];
        loop();
    }
}
