# Run by scripts/soak. It is long and it judges timings, so it is not a test.
rcgate_program(soak main.c endurance.c streams.c tokens.c fairness.c churn.c scale.c)
