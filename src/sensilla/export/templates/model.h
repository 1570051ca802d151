/* A Sensilla model that takes a sample at a time. {{ name }}.c.json describes its inputs and outputs.
 * Flash: about {{ flash }} bytes, of which {{ weights }} are constants. RAM: {{ ram }} bytes for each stream. */
#ifndef {{ NAME }}_H
#define {{ NAME }}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define {{ NAME }}_WINDOW {{ spec.window }}
#define {{ NAME }}_HOP {{ program.hop }}
{% if spec.rate %}
#define {{ NAME }}_RATE {{ literal(spec.rate) }} /* samples a second */
{% endif %}
{% for kind, items in names.items() if items %}
#define {{ NAME }}_{{ kind | upper }} {{ items | length }}
extern const char *const {{ name }}_{{ kind }}[{{ NAME }}_{{ kind | upper }}];
{% endfor %}

{% macro members(fields) %}
{% for field, (kind, length) in fields.items() %}
    {{ kind }} {{ field }}{{ "[%d]" | format(length) if length }};
{% endfor %}
{% endmacro %}
typedef struct {
{{ members(answer) -}}
} {{ name }}_answer;

/* All the memory of one stream. Its members are private. */
typedef struct {
{{ members(state) -}}
} {{ name }}_state;

/* Call it before the first sample, and again after a gap. */
{% if spec.per %}
bool {{ name }}_reset({{ name }}_state *state, int32_t machine); /* false if there is no such machine */
{% else %}
void {{ name }}_reset({{ name }}_state *state);
{% endif %}

/* Takes a sample in the sensor's own units, with NAN for no reading. Returns whether it has filled in `answer`. */
bool {{ name }}_push({{ name }}_state *state, const float sample[{{ NAME }}_CHANNELS], {{ name }}_answer *answer);

#ifdef __cplusplus
}
#endif
#endif
