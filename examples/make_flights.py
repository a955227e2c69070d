"""Writes made-up flights as JSON lines, the same ones every time: python make_flights.py [COUNT]"""

import json
import random
import sys

USUAL_DELAY = {"Albatross": 4, "Curlew": 18, "Gannet": 9, "Petrel": 30, "Tern": 12}

rng = random.Random(0)
for number in range(int(sys.argv[1]) if len(sys.argv) > 1 else 1000):
    carrier = rng.choice(list(USUAL_DELAY))
    cancelled = rng.random() < 0.02
    delay = None if cancelled else round(rng.expovariate(1 / USUAL_DELAY[carrier])) - 5
    print(json.dumps({"flight": number, "carrier": carrier, "arr_delay": delay}))
