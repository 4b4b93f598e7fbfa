/* A board that carries out the lines of commands.tsv, and prints a line for each: "=", the result, and the answer.
 * Images are streamed from files in small pieces, as from a camera's buffer. */
#include "board.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static fb_link link;
static char *word[8];

static uint16_t number(int at) { return (uint16_t)atoi(word[at]); }

static void stream(const char *path) {
    uint8_t piece[97];
    size_t count;
    FILE *file = fopen(path, "rb");
    if (!file) exit(3);
    while ((count = fread(piece, 1, sizeof piece, file))) fb_write(&link, piece, count);
    fclose(file);
}

static int succeeded(fb_result result) {
    printf("=\t%d", (int)result);
    if (result) printf("\t%s", fb_message(&link));
    return !result;
}

static void print_entry(fb_result result, const fb_entry *entry) {
    if (succeeded(result)) printf("\t%u\t%lu\t%s", entry->count, (unsigned long)entry->version, entry->name);
}

static void carry_out(void) {
    fb_answer answer;
    fb_entry entry;
    fb_state state;
    uint32_t count;
    if (!strcmp(word[0], "classify")) {
        fb_classify_begin(&link, (fb_format)number(2), number(3), number(4), word[5]);
        stream(word[1]);
        if (succeeded(fb_classify_end(&link, &answer)))
            printf("\t%s\t%u\t%s\t%u\t%u\t%lu", answer.task, answer.class_id, answer.label, answer.confidence,
                   answer.unknown, (unsigned long)answer.version);
        if (answer.verdict != FB_NO_VERDICT) printf("\t%s", answer.verdict == FB_VERDICT_PASS ? "pass" : "fail");
    } else if (!strcmp(word[0], "count")) {
        fb_counts counts;
        uint16_t by_class[3];
        fb_count_begin(&link, (fb_format)number(2), number(3), number(4), word[5]);
        stream(word[1]);
        if (succeeded(fb_count_end(&link, &counts, by_class, 3)))
            printf("\t%u\t%u\t%u\t%u\t%u\t%u", counts.objects, counts.classes, counts.verdict, by_class[0], by_class[1],
                   by_class[2]);
    } else if (!strcmp(word[0], "save")) {
        fb_save_begin(&link, (fb_format)number(2), number(3), number(4), word[5], word[6]);
        stream(word[1]);
        if (succeeded(fb_save_end(&link, &count))) printf("\t%lu", (unsigned long)count);
    } else if (!strcmp(word[0], "learn")) {
        if (succeeded(fb_learn(&link, word[1], &count))) printf("\t%lu", (unsigned long)count);
    } else if (!strcmp(word[0], "task")) {
        print_entry(fb_task(&link, number(1), &entry), &entry);
    } else if (!strcmp(word[0], "class")) {
        print_entry(fb_class(&link, word[2], number(1), &entry), &entry);
    } else if (!strcmp(word[0], "status")) {
        if (succeeded(fb_status(&link, &state)))
            printf("\t%lu\t%u\t%u\t%lu\t%lu\t%s", (unsigned long)state.version, state.tasks, state.learning,
                   (unsigned long)state.waiting, (unsigned long)state.free_kib, fb_message(&link));
    } else if (!strcmp(word[0], "hello")) {
        if (succeeded(fb_hello(&link))) printf("\t%u", link.saving);
    } else if (!strcmp(word[0], "end")) {
        succeeded(fb_classify_end(&link, &answer));
    } else {
        exit(4);
    }
    printf("\n");
}

int main(void) {
    char line[1024];
    FILE *commands = fopen("commands.tsv", "r");
    fb_port port = open_port();
    if (!commands) return 2;
    fb_init(&link, &port, 115200);
    while (fgets(line, sizeof line, commands)) {
        char *at = line;
        for (int i = 0; i < 8 && *at; i++) {
            word[i] = at;
            at += strcspn(at, "\t\n");
            *at++ = 0;
        }
        carry_out();
    }
    fclose(commands);
    return 0;
}
