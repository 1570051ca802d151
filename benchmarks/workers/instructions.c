/* Instructions for each decision on the samples in samples.h: Sensilla's C, or with -DPEER, a whole-window function. */
#include <stdint.h>
#include <stdio.h>

#include "model.h"
#include "samples.h"

#ifdef __riscv
static void start(void) {}
static uint32_t instructions(void) {
    uint32_t count;
    __asm__ volatile(".option push\n.option arch, +zicsr\ncsrr %0, minstret\n.option pop" : "=r"(count));
    return count;
}
#else /* QEMU's SysTick counts down once in 40 instructions */
static void start(void) {
    *(volatile uint32_t *)0xE000E014 = 0xFFFFFF;
    *(volatile uint32_t *)0xE000E010 = 5;
}
static uint32_t instructions(void) { return 40 * (0xFFFFFF - *(volatile uint32_t *)0xE000E018); }
#endif

#ifdef PEER
void peer(const float *signal, float *probabilities, bool *candidates, int64_t *prediction);
#endif

int main(void) {
    static model_state state;
    model_answer answer;
    uint32_t spent = 0, decisions = 0, classes = 0;
    start();
    model_reset(&state);
    for (int at = 0; at < SAMPLES; at++) {
#ifdef PEER
        static float window[MODEL_CHANNELS][MODEL_WINDOW];
        int64_t prediction;
        if (at + 1 < MODEL_WINDOW || (at + 1 - MODEL_WINDOW) % MODEL_HOP) continue;
        for (int step = 0; step < MODEL_WINDOW; step++)
            for (int channel = 0; channel < MODEL_CHANNELS; channel++)
                window[channel][step] = samples[at + 1 - MODEL_WINDOW + step][channel];
        const uint32_t before = instructions();
        peer(window[0], answer.probabilities, answer.candidates, &prediction);
        const bool is_due = true;
        answer.prediction = prediction;
#else
        const uint32_t before = instructions();
        const bool is_due = model_push(&state, samples[at], &answer);
#endif
        const uint32_t after = instructions();
        if (at < MODEL_WINDOW) continue;
        spent += after - before;
        decisions += is_due;
        classes = is_due ? 7 * classes + answer.prediction : classes;
    }
    printf("%lu %lu\n", (unsigned long)(spent / decisions), (unsigned long)classes);
    return 0;
}
