/* Written by Sensilla. C99, with no heap. */
#include "{{ name }}.h"

#include <math.h>
#include <string.h>

{% for kind, items in names.items() if items %}
const char *const {{ name }}_{{ kind }}[{{ NAME }}_{{ kind | upper }}] = { {%- for item in items %}{{ string(item) }}{{ ", " if not loop.last }}{% endfor -%} };
{% endfor %}

{% for constant, (kind, values) in constants.items() %}
static const {{ kind }} {{ constant }}[{{ values.size }}] = {
    {{ numbers(values) }}};
{% endfor %}

/* By its bits, which no optimisation takes away. */
static inline uint32_t magnitude(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits & 0x7fffffffu;
}
{% set helpers = {
    "is_nan": "bool is_nan(float x) { return magnitude(x) > 0x7f800000u; }",
    "larger": "float larger(float a, float b) { return a > b ? a : b; }",
    "smaller": "float smaller(float a, float b) { return a < b ? a : b; }",
    "squared": "float squared(float x) { return x * x; }",
    "softplus": "float softplus(float x) { return x > 20.0f ? x : log1pf(expf(x)); }",
    "leaky": "float leaky(float x, float slope) { return x < 0.0f ? slope * x : x; }",
    "positive": "int32_t positive(int32_t x) { return x > 0 ? x : 0; }",
} %}
{% for helper, text in helpers.items() if helper ~ "(" in body %}
static inline {{ text }}
{% endfor %}
static inline int32_t wrapped(int32_t place, int32_t size) { return place < size ? place : place - size; }
{% if "rounded(" in body or "shifted(" in body %}
static inline int8_t saturated(int32_t x) { return (int8_t)(x > 127 ? 127 : x < -128 ? -128 : x); }
{% endif %}
{% if "shifted(" in body or "rounded(" in body %}

/* Divides by a power of two. Halves go to the even side, as in ONNX. */
static inline int8_t shifted(int32_t x, int32_t bits) {
    if (bits <= 0) return saturated(saturated(x) * ((int32_t)1 << (bits < -8 ? 8 : -bits)));
    if (bits > 30) return 0;
    return saturated((x + ((int32_t)1 << (bits - 1)) - 1 + (x >> bits & 1)) >> bits);
}
{% endif %}
{% if "rounded(" in body %}

static inline int8_t rounded(float x) {
    if (magnitude(x) >= 0x43800000u) return x > 0.0f ? 127 : -128; /* 256 or more */
    const int32_t halves = (int32_t)(2.0f * x);
    return shifted(2 * halves + ((float)halves == 2.0f * x ? 0 : x > 0.0f ? 1 : -1), 2);
}
{% endif %}
{% for kernel, input, weight, sum in [
    ("dense_float", "float", "float", "float"),
    ("dense_mixed", "float", "int8_t", "float"),
    ("dense_int8", "int8_t", "int8_t", "int32_t"),
] if kernel in body %}

/* The weights of each {{ block }} outputs are interleaved. After a ReLU most inputs are zero, and cost next to nothing. */
static void {{ kernel }}(const {{ input }} *row, int32_t inputs, const {{ weight }} *weight, const {{ sum }} *bias, {{ sum }} *sums, int32_t outputs) {
    const {{ input }} *const end = row + inputs;
    for (; outputs >= {{ block }}; outputs -= {{ block }}, bias += {{ block }}, sums += {{ block }}) {
        {{ sum }} {% for at in range(block) %}s{{ at }} = bias[{{ at }}]{{ ", " if not loop.last }}{% endfor %};
        for (const {{ input }} *input = row; input != end; input++, weight += {{ block }}) {
            const {{ sum }} x = *input;
            if (x == 0) continue;
            {%+ for at in range(block) %}s{{ at }} += x * weight[{{ at }}];{{ " " if not loop.last }}{% endfor +%}
        }
        {%+ for at in range(block) %}sums[{{ at }}] = s{{ at }};{{ " " if not loop.last }}{% endfor +%}
    }
    while (outputs--) {
        {{ sum }} sum = *bias++;
        for (const {{ input }} *input = row; input != end; input++) sum += ({{ sum }})*input * *weight++;
        *sums++ = sum;
    }
}
{% endfor %}

{% if spec.per %}
bool {{ name }}_reset({{ name }}_state *state, int32_t machine) {
{% else %}
void {{ name }}_reset({{ name }}_state *state) {
{% endif %}
    memset(state, 0, sizeof *state);
    for (int32_t channel = 0; channel < {{ NAME }}_CHANNELS; channel++) state->held[channel] = NAN;
{% if spec.pads %}
    for (int32_t place = 0; place < {{ state.window[1] }}; place++) state->window[place] = NAN;
{% endif %}
{% if spec.per %}
    if (machine < 0 || machine >= {{ NAME }}_MACHINES) return false;
    state->machine = machine;
    return true;
{% endif %}
}

/* Holds each channel's last reading. Returns whether at least half of the window has had any. */
static bool hold({{ name }}_state *state, const float *sample) {
    int32_t is_silent = 1;
    for (int32_t channel = 0; channel < {{ NAME }}_CHANNELS; channel++) {
        if (magnitude(sample[channel]) < magnitude(1e30f)) {
            state->held[channel] = sample[channel];
            is_silent = 0;
        }{% if not spec.hop and spec.window == 1 %} else {
            state->held[channel] = NAN; /* a row of a table stands alone */
        }{% endif +%}
    }
    uint8_t *const bits = (uint8_t *)state->silences + state->silences_head / 8;
    const int32_t bit = state->silences_head % 8;
    state->silent += is_silent - (*bits >> bit & 1);
    *bits = (uint8_t)((*bits & ~(1 << bit)) | is_silent << bit);
    state->silences_head = wrapped(state->silences_head + 1, {{ NAME }}_WINDOW);
{% if spec.hop %}
    return 2 * state->silent <= (state->clock < {{ NAME }}_WINDOW ? state->clock + 1 : {{ NAME }}_WINDOW);
{% else %}
    return true;
{% endif %}
}

bool {{ name }}_push({{ name }}_state *state, const float sample[{{ NAME }}_CHANNELS], {{ name }}_answer *answer) {
{% for array, (kind, offset) in places.items() %}
    {{ kind }} *const {{ array }} = state->{{ kind }}_scratch + {{ offset }};
{% endfor %}
    const int32_t now = state->clock;
{% if spec.pads %}
    const bool is_due = hold(state, sample) && now % {{ NAME }}_HOP == 0;
{% else %}
    const bool is_due = hold(state, sample) && now + 1 >= {{ NAME }}_WINDOW && (now + 1 - {{ NAME }}_WINDOW) % {{ NAME }}_HOP == 0;
{% endif %}
{% set period = program.open_windows * program.hop %}
    /* The clock comes round after whole hops, so it never overflows. */
    state->clock = now + 1 < {{ spec.window + period }} ? now + 1 : {{ spec.window }};
{{ body }}
{% if "level" in answer %}
    answer->alarm = state->alarm = answer->level == 2{{ " || (answer->level == 1 && state->alarm)" if spec.hop }};
{% endif %}
    return true;
}
