/* The board's side of edge-secl's serial protocol. C99, no allocation, no global state.
 *
 * Calls block until the answer comes, or until one frame has gone unanswered for `patience_ms`.
 * Names are UTF-8. A task of NULL or "" leaves the choice to the bridge.
 */
#ifndef FIRMWARE_BRIDGE_H
#define FIRMWARE_BRIDGE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FB_PROTOCOL 1
#define FB_WIRE_MAX 256 /* a frame with both of its zeros */
#define FB_NAME_MAX 100 /* bytes, without the closing zero */

typedef enum {
    FB_OK = 0,
    /* The bridge refused; fb_message() says why. */
    FB_BAD_REQUEST = 1,
    FB_BAD_IMAGE = 2,
    FB_TOO_LARGE = 3,
    FB_NO_TASK = 4,
    FB_DISABLED = 5,
    FB_BAD_NAME = 6,
    FB_FULL = 7,
    FB_BUSY = 8,
    FB_NOTHING_NEW = 9,
    FB_FAILED = 10,
    /* Errors found on the board. After the first two, it is not known whether the bridge acted. */
    FB_TIMEOUT = -1,
    FB_RESTARTED = -2, /* the bridge restarted during the request: send it again */
    FB_VERSION = -3,   /* the bridge speaks another protocol */
    FB_BAD_REPLY = -4,
    FB_MISUSE = -5 /* a name is too long, or no matching fb_*_begin came first */
} fb_result;

typedef enum {
    FB_FORMAT_GREY = 1,
    FB_FORMAT_RGB888 = 2,
    FB_FORMAT_RGB565_LE = 3, /* low byte first, as a uint16_t array is on most boards */
    FB_FORMAT_RGB565_BE = 4,
    FB_FORMAT_JPEG = 5 /* width and height are ignored */
} fb_format;

enum { FB_KNOWN = 0, FB_UNKNOWN = 1, FB_UNJUDGED = 2 };
enum { FB_NO_VERDICT = 0, FB_VERDICT_PASS = 1, FB_VERDICT_FAIL = 2 };
enum { FB_LEARN_IDLE = 0, FB_LEARN_RUNNING = 1, FB_LEARN_DONE = 2, FB_LEARN_FAILED = 3 };

typedef struct {
    void (*write)(void *context, const uint8_t *bytes, size_t count);
    int (*read)(void *context);        /* the next byte, or -1 at once if there is none; feed a watchdog here */
    uint32_t (*millis)(void *context); /* may wrap */
    void *context;
} fb_port;

typedef struct {
    uint32_t version;
    uint16_t class_id;
    uint16_t confidence;        /* 0 to 10000 */
    uint8_t unknown;            /* FB_KNOWN, FB_UNKNOWN, or FB_UNJUDGED from a model that cannot tell */
    char task[FB_NAME_MAX + 1]; /* empty if one head answers for all tasks */
    char label[FB_NAME_MAX + 1];
    uint8_t verdict; /* FB_VERDICT_PASS, FB_VERDICT_FAIL, or FB_NO_VERDICT from a task with no pass mark */
} fb_answer;

typedef struct {
    uint32_t version;
    uint16_t objects; /* the total, over all classes */
    uint16_t classes; /* how many classes the task has */
    uint8_t verdict;  /* as in fb_answer */
} fb_counts;

typedef struct {
    uint32_t version; /* list again if it changes between two entries */
    uint16_t count;
    char name[FB_NAME_MAX + 1]; /* empty past the end */
} fb_entry;

typedef struct {
    uint32_t version; /* 0 while there is no model */
    uint32_t waiting; /* saved images that are not learned yet */
    uint32_t free_kib;
    uint16_t tasks;
    uint8_t learning; /* FB_LEARN_*; fb_message() has it in words */
} fb_state;

typedef struct {
    uint32_t retry_ms, patience_ms; /* may be changed after fb_init */
    uint32_t max_image_bytes;       /* these two are from the greeting */
    uint8_t saving;

    /* The rest is private. */
    uint8_t greeted, request, first, repeated, message_at;
    fb_result result;
    fb_port port;
    uint32_t number, crc;
    uint16_t out_size, in_size, payload_size;
    uint8_t out[FB_WIRE_MAX], in[FB_WIRE_MAX];
} fb_link;

/* `baud` only sets how long to wait before a frame is sent again. */
void fb_init(fb_link *link, const fb_port *port, uint32_t baud);

/* Optional: every request greets when it needs to. */
fb_result fb_hello(fb_link *link);

/* An image is a begin, any number of fb_write with pieces of any size, rows from the top, and the matching end.
 * The first failure is kept and returned by all that follows, so it is enough to check the end. */
fb_result fb_classify_begin(fb_link *link, fb_format format, uint16_t width, uint16_t height, const char *task);
fb_result fb_count_begin(fb_link *link, fb_format format, uint16_t width, uint16_t height, const char *task);
fb_result fb_save_begin(fb_link *link, fb_format format, uint16_t width, uint16_t height, const char *task,
                        const char *label);
fb_result fb_write(fb_link *link, const void *bytes, size_t count);
fb_result fb_classify_end(fb_link *link, fb_answer *answer);
/* `by_class` has `room` places, and gets the count of each class id, or 0. With a room of 0 it may be NULL. */
fb_result fb_count_end(fb_link *link, fb_counts *counts, uint16_t *by_class, uint16_t room);
fb_result fb_save_end(fb_link *link, uint32_t *waiting); /* `waiting` counts this label's images; may be NULL */

fb_result fb_task(fb_link *link, uint16_t index, fb_entry *entry);
fb_result fb_class(fb_link *link, const char *task, uint16_t class_id, fb_entry *entry);
fb_result fb_learn(fb_link *link, const char *task, uint32_t *images); /* does not wait; `images` may be NULL */
fb_result fb_status(fb_link *link, fb_state *state);

/* The text that came with a refusal or a status, else "". It lasts until the next request. */
const char *fb_message(const fb_link *link);

#ifdef __cplusplus
}
#endif
#endif
