/* A file that takes its name only when it is whole and on the disk. However the process ends,
 * nothing else is left. Each function that returns false has set errno. */
#pragma once
#include <limits.h>
#include <stdbool.h>

typedef struct {
    int fd, folder;
    /* Both are in `folder`. The draft has no name at all until it must. */
    char name[NAME_MAX + 1], temporary_name[64];
} Draft;

bool draft_open(Draft *draft, const char *path);
bool draft_commit(Draft *draft);
/* Removes the draft, unless it has been committed. */
void draft_close(Draft *draft);
