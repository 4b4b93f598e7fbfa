#include "firmware_bridge.h"

#include <string.h>

enum { HELLO = 0x01, CHUNK = 0x10, FIRST = 1, LAST = 2, WELCOME = 0x81, ACK, ANSWER, REFUSAL, RESET };
enum { NONE, TASK, CLASS, STATUS, CLASSIFY, SAVE, LEARN, COUNT };

/* A frame is built and read where it lies: zero, COBS code, kind, number, payload, CRC, zero. */
enum { AT_CODE = 1, AT_KIND = 2, AT_NUMBER = 3, AT_PAYLOAD = 6, OVERHEAD = 11, PAYLOAD_MAX = FB_WIRE_MAX - OVERHEAD };
enum { AT_BODY = AT_PAYLOAD + 4 }; /* an answer or a refusal starts with the CRC of its whole request */

#define NUMBER_MASK UINT32_C(0xFFFFFF)

static uint32_t get(const uint8_t *at, unsigned size) {
    uint32_t value = 0;
    while (size--) value = value << 8 | at[size];
    return value;
}

static void put(uint8_t *at, uint32_t value, unsigned size) {
    for (; size--; value >>= 8) *at++ = (uint8_t)value;
}

/* zlib's CRC-32, a bit at a time: on an AVR a table would be copied into RAM. */
static uint32_t checksum(uint32_t crc, const uint8_t *bytes, size_t count) {
    crc = ~crc;
    while (count--) {
        crc ^= *bytes++;
        for (uint8_t bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ UINT32_C(0xEDB88320) : crc >> 1;
    }
    return ~crc;
}

/* Finish the frame around a payload. Below 254 bytes, COBS only turns each zero into the distance to the next. */
static void seal(uint8_t *frame, uint8_t kind, uint32_t number, unsigned size) {
    unsigned next = size + OVERHEAD - 1;
    frame[0] = frame[AT_CODE] = frame[next] = 0;
    frame[AT_KIND] = kind;
    put(frame + AT_NUMBER, number, 3);
    put(frame + AT_PAYLOAD + size, checksum(0, frame + AT_KIND, size + 4), 4);
    for (unsigned at = next - 1; at >= AT_CODE; at--) {
        if (frame[at]) continue;
        frame[at] = (uint8_t)(next - at);
        next = at;
    }
}

/* Undo COBS: put the zeros back, up to the closing one at `end`. No code byte is zero, so the loop always ends. */
static int unstuff(uint8_t *frame, unsigned end) {
    unsigned at = AT_CODE;
    while (at < end) {
        unsigned step = frame[at];
        frame[at] = 0;
        at += step;
    }
    return at == end;
}

/* True when `byte` completes a sound frame in link->in. */
static int receive(fb_link *link, uint8_t byte) {
    unsigned end = AT_CODE + link->in_size;
    if (byte) {
        if (end < FB_WIRE_MAX) link->in[AT_CODE + link->in_size++] = byte;
        return 0;
    }
    link->in_size = 0;
    if (end < OVERHEAD - 1 || end >= FB_WIRE_MAX || !unstuff(link->in, end)) return 0;
    link->payload_size = (uint16_t)(end + 1 - OVERHEAD);
    return checksum(0, link->in + AT_KIND, link->payload_size + 4u) == get(link->in + end - 4, 4);
}

/* Whether link->in replies to the frame in flight, and is no echo and no late reply to an earlier one. */
static int replies_to(const fb_link *link, uint8_t kind) {
    uint8_t reply = link->in[AT_KIND];
    if (get(link->in + AT_NUMBER, 3) != link->number) return 0;
    if (kind == HELLO) return reply == WELCOME;
    if (reply == REFUSAL || (reply == ANSWER && kind & LAST))
        return link->payload_size >= 4 && get(link->in + AT_PAYLOAD, 4) == link->crc;
    return reply == RESET || (reply == ACK && !(kind & LAST));
}

static uint32_t now(const fb_link *link) { return link->port.millis(link->port.context); }

/* Send a frame under the next number until its reply is in link->in. */
static fb_result exchange(fb_link *link, uint8_t *frame, uint8_t kind, unsigned size) {
    uint32_t started = now(link);
    link->number = (link->number + 1) & NUMBER_MASK;
    link->repeated = 0;
    seal(frame, kind, link->number, size);
    do {
        uint32_t sent = now(link);
        link->port.write(link->port.context, frame, size + OVERHEAD);
        do {
            int byte = link->port.read(link->port.context);
            if (byte >= 0 && receive(link, (uint8_t)byte) && replies_to(link, kind)) return FB_OK;
        } while (now(link) - sent < link->retry_ms);
        link->repeated = 1;
    } while (now(link) - started < link->patience_ms);
    link->greeted = 0;
    return FB_TIMEOUT;
}

static fb_result greet(fb_link *link) {
    uint8_t frame[OVERHEAD + 1]; /* link->out may hold a request that waits for this */
    const uint8_t *welcome = link->in + AT_PAYLOAD;
    frame[AT_PAYLOAD] = FB_PROTOCOL;
    link->greeted = 0;
    link->number += now(link); /* so that it differs from any earlier greeting's */
    if (exchange(link, frame, HELLO, 1)) return FB_TIMEOUT;
    if (link->payload_size < 1 || welcome[0] != FB_PROTOCOL) return FB_VERSION;
    if (link->payload_size < 10) return FB_BAD_REPLY;
    link->number = get(welcome + 1, 4);
    link->max_image_bytes = get(welcome + 5, 4);
    link->saving = welcome[9];
    link->greeted = 1;
    return FB_OK;
}

/* The position after the reply's text that starts at `at`, or 0 if it has no closing zero within `most` bytes. */
static unsigned text_end(const fb_link *link, unsigned at, unsigned most) {
    for (unsigned i = at; i < AT_PAYLOAD + (unsigned)link->payload_size && i - at <= most; i++)
        if (!link->in[i]) return i + 1;
    return 0;
}

static unsigned copy_name(const fb_link *link, unsigned at, char *name) {
    unsigned end = at ? text_end(link, at, FB_NAME_MAX) : 0;
    if (end) memcpy(name, link->in + at, end - at);
    return end;
}

static fb_result note_message(fb_link *link, uint8_t at) {
    if (!text_end(link, at, PAYLOAD_MAX)) return FB_BAD_REPLY;
    link->message_at = at;
    return FB_OK;
}

static fb_result send_chunk(fb_link *link, uint8_t last) {
    uint8_t kind = (uint8_t)(CHUNK | link->first | last);
    unsigned size = link->out_size;
    link->crc = checksum(link->crc, link->out + AT_PAYLOAD, size);
    link->first = 0;
    link->out_size = 0;
    for (uint8_t tries = 0;; tries++) {
        fb_result result = link->greeted ? FB_OK : greet(link);
        if (!result) result = exchange(link, link->out, kind, size);
        if (result) return result;
        if (link->in[AT_KIND] != RESET) break;
        link->greeted = 0;
        /* The bridge has restarted. Send again only a first chunk, and only if the old bridge cannot have acted on it. */
        if (tries || !(kind & FIRST) || (last && link->repeated && link->request > STATUS)) return FB_RESTARTED;
        unstuff(link->out, size + OVERHEAD - 1);
    }
    if (link->in[AT_KIND] != REFUSAL) return FB_OK;
    if (note_message(link, AT_BODY + 1) || !link->in[AT_BODY]) return FB_BAD_REPLY;
    return link->in[AT_BODY] < FB_FAILED ? (fb_result)link->in[AT_BODY] : FB_FAILED;
}

/* What comes before an image always fits in the first chunk. */
static void add_number(fb_link *link, uint32_t value, uint8_t size) {
    put(link->out + AT_PAYLOAD + link->out_size, value, size);
    link->out_size = (uint16_t)(link->out_size + size);
}

static fb_result add_name(fb_link *link, const char *name) {
    if (name && strlen(name) > FB_NAME_MAX) return link->result = FB_MISUSE;
    while (name && *name) add_number(link, (uint8_t)*name++, 1);
    add_number(link, 0, 1);
    return link->result;
}

static void begin(fb_link *link, uint8_t request) {
    link->request = request;
    link->result = FB_OK;
    link->first = FIRST;
    link->crc = link->out_size = link->message_at = 0;
    add_number(link, request, 1);
}

/* Send the last chunk, and see that the answer has its `fixed` bytes. */
static fb_result finish(fb_link *link, uint8_t request, unsigned fixed) {
    fb_result result = link->request == request ? link->result : FB_MISUSE;
    if (!result) result = send_chunk(link, LAST);
    if (!result && link->payload_size < 4 + fixed) result = FB_BAD_REPLY;
    link->request = NONE;
    return result;
}

static fb_result begin_image(fb_link *link, uint8_t request, fb_format format, uint16_t width, uint16_t height,
                             const char *task) {
    begin(link, request);
    add_number(link, (uint32_t)format, 1);
    add_number(link, width, 2);
    add_number(link, height, 2);
    return add_name(link, task);
}

static fb_result finish_count(fb_link *link, uint8_t request, uint32_t *count) {
    fb_result result = finish(link, request, 4);
    if (!result && count) *count = get(link->in + AT_BODY, 4);
    return result;
}

static fb_result finish_entry(fb_link *link, uint8_t request, fb_entry *entry) {
    fb_result result = finish(link, request, 6);
    if (result) return result;
    entry->count = (uint16_t)get(link->in + AT_BODY, 2);
    entry->version = get(link->in + AT_BODY + 2, 4);
    return copy_name(link, AT_BODY + 6, entry->name) ? FB_OK : FB_BAD_REPLY;
}

void fb_init(fb_link *link, const fb_port *port, uint32_t baud) {
    memset(link, 0, sizeof *link);
    link->port = *port;
    /* Time for the bridge to answer, plus a full frame each way at ten bits a byte. */
    link->retry_ms = 250 + (baud ? UINT32_C(20000) * FB_WIRE_MAX / baud : 0);
    link->patience_ms = 10000;
}

fb_result fb_hello(fb_link *link) {
    link->request = NONE;
    link->message_at = 0;
    return greet(link);
}

fb_result fb_classify_begin(fb_link *link, fb_format format, uint16_t width, uint16_t height, const char *task) {
    return begin_image(link, CLASSIFY, format, width, height, task);
}

fb_result fb_count_begin(fb_link *link, fb_format format, uint16_t width, uint16_t height, const char *task) {
    return begin_image(link, COUNT, format, width, height, task);
}

fb_result fb_save_begin(fb_link *link, fb_format format, uint16_t width, uint16_t height, const char *task,
                        const char *label) {
    begin_image(link, SAVE, format, width, height, task);
    return add_name(link, label);
}

fb_result fb_write(fb_link *link, const void *bytes, size_t count) {
    const uint8_t *next = (const uint8_t *)bytes;
    if (link->request != CLASSIFY && link->request != SAVE && link->request != COUNT) return FB_MISUSE;
    while (count && !link->result) {
        if (link->out_size == PAYLOAD_MAX) { /* only now is it known that this chunk is not the last */
            link->result = send_chunk(link, 0);
        } else {
            link->out[AT_PAYLOAD + link->out_size++] = *next++;
            count--;
        }
    }
    return link->result;
}

fb_result fb_classify_end(fb_link *link, fb_answer *answer) {
    const uint8_t *body = link->in + AT_BODY;
    fb_result result = finish(link, CLASSIFY, 9);
    unsigned end;
    answer->verdict = FB_NO_VERDICT; /* so that a failed request never leaves the last part's pass */
    if (result) return result;
    answer->class_id = (uint16_t)get(body, 2);
    answer->confidence = (uint16_t)get(body + 2, 2);
    answer->unknown = body[4];
    answer->version = get(body + 5, 4);
    end = copy_name(link, copy_name(link, AT_BODY + 9, answer->task), answer->label);
    if (!end) return FB_BAD_REPLY;
    if (end < AT_PAYLOAD + (unsigned)link->payload_size) answer->verdict = link->in[end];
    return FB_OK;
}

fb_result fb_count_end(fb_link *link, fb_counts *counts, uint16_t *by_class, uint16_t room) {
    const uint8_t *body = link->in + AT_BODY;
    fb_result result = finish(link, COUNT, 9);
    counts->verdict = FB_NO_VERDICT; /* so that a failed request never leaves the last part's pass */
    if (result) return result;
    counts->classes = (uint16_t)get(body + 2, 2);
    if (counts->classes > (link->payload_size - 13u) / 2) return FB_BAD_REPLY;
    counts->objects = (uint16_t)get(body, 2);
    counts->verdict = body[4];
    counts->version = get(body + 5, 4);
    for (uint16_t i = 0; i < room; i++) by_class[i] = (uint16_t)(i < counts->classes ? get(body + 9 + 2 * i, 2) : 0);
    return FB_OK;
}

fb_result fb_save_end(fb_link *link, uint32_t *waiting) { return finish_count(link, SAVE, waiting); }

fb_result fb_task(fb_link *link, uint16_t index, fb_entry *entry) {
    begin(link, TASK);
    add_number(link, index, 2);
    return finish_entry(link, TASK, entry);
}

fb_result fb_class(fb_link *link, const char *task, uint16_t class_id, fb_entry *entry) {
    begin(link, CLASS);
    add_number(link, class_id, 2);
    add_name(link, task);
    return finish_entry(link, CLASS, entry);
}

fb_result fb_learn(fb_link *link, const char *task, uint32_t *images) {
    begin(link, LEARN);
    add_name(link, task);
    return finish_count(link, LEARN, images);
}

fb_result fb_status(fb_link *link, fb_state *state) {
    const uint8_t *body = link->in + AT_BODY;
    fb_result result;
    begin(link, STATUS);
    result = finish(link, STATUS, 15);
    if (result) return result;
    state->version = get(body, 4);
    state->tasks = (uint16_t)get(body + 4, 2);
    state->learning = body[6];
    state->waiting = get(body + 7, 4);
    state->free_kib = get(body + 11, 4);
    return note_message(link, AT_BODY + 15);
}

const char *fb_message(const fb_link *link) { return link->message_at ? (const char *)link->in + link->message_at : ""; }
