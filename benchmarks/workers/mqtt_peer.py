"""The usual script: paho, and ONNX Runtime for each window. Arguments: a port, an export's folder, a hop."""

import json
import sys
from collections import Counter, defaultdict, deque
from operator import itemgetter
from pathlib import Path

import numpy as np
import onnxruntime
from paho.mqtt.client import CallbackAPIVersion, Client

port, folder, hop = int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
about = json.loads((folder / "model.onnx.json").read_text())
window, readings = about["signal"]["window"], itemgetter(*about["signal"]["channels"])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1  # its threads would spin, which costs processor time
session = onnxruntime.InferenceSession(folder / "model.onnx", options)
buffers, counts = defaultdict(lambda: deque(maxlen=window)), Counter()


def on_message(client, _, message):
    device = message.topic.split("/")[1]
    for sample in json.loads(message.payload):
        buffers[device].append(readings(sample))
        counts[device] += 1
        if counts[device] >= window and (counts[device] - window) % hop == 0:
            signal = np.array(buffers[device], np.float32).T[np.newaxis]
            probabilities = session.run(["probabilities"], {"signal": signal})[0][0]
            decision = {"device": device, "end": sample["time"], "prediction": about["classes"][probabilities.argmax()]}
            decision |= {f"p_{name}": own for name, own in zip(about["classes"], probabilities.tolist(), strict=True)}
            client.publish(f"out/{device}", json.dumps(decision), qos=1)


client = Client(CallbackAPIVersion.VERSION2)
client.on_connect, client.on_message = lambda *_: client.subscribe("in/+", 1), on_message
client.max_inflight_messages_set(0)
client.connect("127.0.0.1", port)
client.loop_forever()
