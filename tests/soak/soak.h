/* The soak's parts. Each prints its figures, and exits at once on a wrong byte or count. */
#pragma once
#include "../transfer/remote.h"

void soak_endurance(uint64_t sessions, double spread_seconds);
void soak_fairness(void);
void soak_churn(void);
void soak_scale(void);

/* Prints a figure beside its limit. One that is over fails the soak when it ends. */
void judge(const char *what, double figure, double most);
/* Bytes that malloc has given out. Unlike the resident size, this falls when they come back. */
double heap_bytes(void);
