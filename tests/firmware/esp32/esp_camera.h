/* A stand-in for the names of Espressif's camera driver that the sketch uses. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { ESP_OK, LEDC_TIMER_0, LEDC_CHANNEL_0, PIXFORMAT_JPEG, FRAMESIZE_QVGA, CAMERA_GRAB_LATEST, CAMERA_FB_IN_PSRAM };

struct camera_config_t {
    int pin_pwdn, pin_reset, pin_xclk, pin_sccb_sda, pin_sccb_scl, pin_vsync, pin_href, pin_pclk;
    int pin_d0, pin_d1, pin_d2, pin_d3, pin_d4, pin_d5, pin_d6, pin_d7;
    int xclk_freq_hz, ledc_timer, ledc_channel, pixel_format, frame_size, jpeg_quality;
    int fb_count, grab_mode, fb_location;
};

struct camera_fb_t {
    uint8_t *buf;
    size_t len;
};

int esp_camera_init(const camera_config_t *config);
camera_fb_t *esp_camera_fb_get();
void esp_camera_fb_return(camera_fb_t *picture);
