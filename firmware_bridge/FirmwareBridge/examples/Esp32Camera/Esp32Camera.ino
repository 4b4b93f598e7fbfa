// An AI-Thinker ESP32-CAM sends a JPEG each second, and lights its red LED while the answer is WANTED.
// On the device: edge-secl bridge --port /dev/ttyUSB0 --dtr off --rts off
//
// Written for version 2.0.6 or later of Espressif's Arduino core, with the board "AI Thinker ESP32-CAM". It has never
// been compiled with that core or run on a board: only on a PC, against stand-ins for Espressif's headers.

#include <esp_camera.h>
#include <firmware_bridge.h>

const uint32_t BAUD = 115200;
const char TASK[] = "";  // empty: the bridge's --task, or else the model picks one
const char WANTED[] = "good";
const uint16_t SURE = 8000;  // of 10000
const uint8_t LED = 33;      // lit when low

fb_link bridge;

void writeBytes(void *, const uint8_t *bytes, size_t count) { Serial.write(bytes, count); }

int readByte(void *) {
  if (!Serial.available()) delay(1);  // lets the idle task feed the watchdog
  return Serial.read();
}

uint32_t milliseconds(void *) { return millis(); }

bool startCamera() {
  camera_config_t camera = {};
  // Another board has other pins.
  camera.pin_pwdn = 32;
  camera.pin_reset = -1;
  camera.pin_xclk = 0;
  camera.pin_sccb_sda = 26;
  camera.pin_sccb_scl = 27;
  camera.pin_d0 = 5;
  camera.pin_d1 = 18;
  camera.pin_d2 = 19;
  camera.pin_d3 = 21;
  camera.pin_d4 = 36;
  camera.pin_d5 = 39;
  camera.pin_d6 = 34;
  camera.pin_d7 = 35;
  camera.pin_vsync = 25;
  camera.pin_href = 23;
  camera.pin_pclk = 22;

  camera.xclk_freq_hz = 20000000;
  camera.ledc_timer = LEDC_TIMER_0;
  camera.ledc_channel = LEDC_CHANNEL_0;
  camera.pixel_format = PIXFORMAT_JPEG;
  camera.frame_size = FRAMESIZE_QVGA;
  camera.jpeg_quality = 12;
  // With one buffer, each picture would be as old as the previous answer.
  camera.fb_count = 2;
  camera.grab_mode = CAMERA_GRAB_LATEST;
  camera.fb_location = CAMERA_FB_IN_PSRAM;
  return esp_camera_init(&camera) == ESP_OK;
}

bool seesWanted() {
  camera_fb_t *picture = esp_camera_fb_get();
  if (!picture) return false;
  fb_answer answer;
  fb_classify_begin(&bridge, FB_FORMAT_JPEG, 0, 0, TASK);
  fb_write(&bridge, picture->buf, picture->len);
  esp_camera_fb_return(picture);
  if (fb_classify_end(&bridge, &answer) != FB_OK) return false;
  return answer.unknown != FB_UNKNOWN && answer.confidence >= SURE && strcmp(answer.label, WANTED) == 0;
}

void setup() {
  pinMode(LED, OUTPUT);
  digitalWrite(LED, HIGH);
  Serial.begin(BAUD);
  const fb_port port = {writeBytes, readByte, milliseconds, NULL};
  fb_init(&bridge, &port, BAUD);
  if (!startCamera()) {
    Serial.println("The camera did not start. Check its ribbon cable, the pins, and that PSRAM is enabled.");
    delay(5000);
    ESP.restart();
  }
}

void loop() {
  digitalWrite(LED, seesWanted() ? LOW : HIGH);
  delay(1000);
}
