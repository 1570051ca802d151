/* Plays the test vectors, and compares the answers with those of the model file. Returns 0 if they agree. */
#include "{{ name }}.h"

#include <math.h>
#include <stdio.h>

#define STREAMS {{ vectors.samples | length }}
#define SAMPLES {{ vectors.samples.shape[1] }}
#define DECISIONS {{ answers.stream | length }}
#define TOLERANCE {{ literal(tolerance) }} /* as a share of a number, or of 1 if that is larger */

static const float samples[STREAMS * SAMPLES * {{ NAME }}_CHANNELS] = {
    {{ numbers(vectors.samples) }}};
{% if spec.per %}
static const int32_t machines[STREAMS] = { {{- numbers(vectors.machines) -}} };
{% endif %}
/* Which samples end with a decision, and which decisions lie on a threshold, where either side is right. */
static const int32_t ends[DECISIONS] = {
    {{ numbers(answers.stream * vectors.samples.shape[1] + answers.end.astype("int")) }}};
static const bool is_close[DECISIONS] = {
    {{ numbers(answers.is_close) }}};
{% for field, (kind, length) in answer.items() %}
static const {{ kind }} {{ field }}[DECISIONS * {{ length or 1 }}] = {
    {{ numbers(answers[field]) }}};
{% endfor %}

static {{ name }}_state state;

int main(void) {
    long decisions = 0, wrong = 0, flipped = 0;
    float worst = 0.0f;
    for (int32_t at = 0; at < (int32_t)STREAMS * SAMPLES; at++) {
        {{ name }}_answer answer;
        if (at % SAMPLES == 0) {{ name }}_reset(&state{{ ", machines[at / SAMPLES]" if spec.per }});
        if (!{{ name }}_push(&state, samples + at * {{ NAME }}_CHANNELS, &answer)) continue;
        if (decisions == DECISIONS || ends[decisions] != at) {
            printf("FAILED: a decision came at the wrong sample, %ld\n", (long)at);
            return 1;
        }
        bool is_far = false, differs = false;
{% for field, (kind, length) in answer.items() %}
        for (int32_t i = 0; i < {{ length or 1 }}; i++) {
            const {{ kind }} got = answer.{{ field }}{{ "[i]" if length }}, wanted = {{ field }}[decisions * {{ length or 1 }} + i];
{% if kind == "float" %}
            const float error = fabsf(got - wanted) / (fabsf(wanted) > 1.0f ? fabsf(wanted) : 1.0f);
            is_far |= !(error <= TOLERANCE);
            worst = error > worst ? error : worst;
{% else %}
            differs |= got != wanted;
{% endif %}
        }
{% endfor %}
        flipped += differs;
        wrong += is_far || (differs && !is_close[decisions]);
        decisions++;
    }
    wrong += DECISIONS - decisions;
    printf("%s: %ld decisions, %ld wrong, %ld flipped; the largest difference is %ld in a million\n",
           wrong ? "FAILED" : "passed", decisions, wrong, flipped, (long)(worst < 1.0f ? worst * 1e6f : 1e6f));
    return wrong != 0;
}
