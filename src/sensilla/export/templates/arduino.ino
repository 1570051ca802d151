// Prints each decision. It needs a 32-bit board. Put your sensor's readings into readSensor().
#include "{{ name }}.h"

static {{ name }}_state state;
static unsigned long last;
static const unsigned long PERIOD = {{ [(1e6 / (spec.rate or 10)) | round | int, 4000000000] | min }}UL;  // microseconds{{ "; set it to that of the training data" if not spec.rate }}

// In the order of {{ name }}_channels, and in the units of the training data.
static void readSensor(float sample[{{ NAME }}_CHANNELS]) {
  for (int channel = 0; channel < {{ NAME }}_CHANNELS; channel++) sample[channel] = analogRead(A0);
}

void setup() {
  Serial.begin(115200);
  {{ name }}_reset(&state{{ ", 0" if spec.per }});
  last = micros();
}

void loop() {
  if (micros() - last < PERIOD) return;
  last += PERIOD;
  float sample[{{ NAME }}_CHANNELS];
  {{ name }}_answer answer;
  readSensor(sample);
  if (!{{ name }}_push(&state, sample, &answer)) return;
{% if "candidates" in answer %}
  Serial.println({{ name }}_classes[answer.prediction]);
{% elif "level" in answer %}
  Serial.print(answer.score);
  Serial.println(answer.alarm ? " alarm" : "");
{% else %}
{% set field, (_, length) = answer.items() | first %}
  Serial.println(answer.{{ field }}{{ "[0]" if length }});
{% endif %}
}
