// Sends a 96 x 96 grey image a row at a time, and lights the LED while the answer is WANTED.
// On the device: edge-secl bridge --port /dev/ttyACM0
//
// The bridge skips whatever is not a frame, so the sketch may print to the same port between requests.

#include <firmware_bridge.h>

#ifndef LED_BUILTIN
#define LED_BUILTIN 2
#endif

const uint32_t BAUD = 115200;
const uint16_t WIDTH = 96, HEIGHT = 96;
const char TASK[] = "";  // empty: the bridge's --task, or else the model picks one
const char WANTED[] = "good";
const uint16_t SURE = 8000;  // of 10000

fb_link bridge;

void writeBytes(void *, const uint8_t *bytes, size_t count) { Serial.write(bytes, count); }

int readByte(void *) {
  yield();  // keeps the watchdog of an ESP quiet
  return Serial.read();
}

uint32_t milliseconds(void *) { return millis(); }

// A test pattern. Read a row from your camera's buffer here.
void readRow(uint16_t y, uint8_t *row) {
  for (uint16_t x = 0; x < WIDTH; x++) row[x] = x + y;
}

void setup() {
  pinMode(LED_BUILTIN, OUTPUT);
  Serial.begin(BAUD);
  const fb_port port = {writeBytes, readByte, milliseconds, NULL};
  fb_init(&bridge, &port, BAUD);
}

void loop() {
  uint8_t row[WIDTH];
  fb_answer answer;

  fb_result result = fb_classify_begin(&bridge, FB_FORMAT_GREY, WIDTH, HEIGHT, TASK);
  for (uint16_t y = 0; y < HEIGHT && result == FB_OK; y++) {
    readRow(y, row);
    result = fb_write(&bridge, row, WIDTH);
  }
  result = fb_classify_end(&bridge, &answer);

  // Act only on a sound, confident answer; with no answer the output goes to its safe state.
  bool wanted = result == FB_OK && answer.unknown != FB_UNKNOWN && answer.confidence >= SURE &&
                strcmp(answer.label, WANTED) == 0;
  digitalWrite(LED_BUILTIN, wanted ? HIGH : LOW);
  delay(1000);
}
