"""Run a throwaway Kafka broker in the foreground, until Ctrl-C."""

import argparse
import signal
import sys

from tests.broker import Broker


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.broker", description=__doc__)
    parser.add_argument("--port", type=int, default=9092, help="the loopback port to serve on (default: 9092)")
    parser.add_argument("--cpu", type=int, help="pin the broker to this core")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Or the broker would outlive this process.
    try:
        with Broker(port=options.port, cpu=options.cpu) as broker:
            print(f"Kafka is serving on {broker.servers}. Ctrl-C stops it and deletes its data.", flush=True)
            sys.exit(f"Kafka exited with status {broker.process.wait()}.")
    except KeyboardInterrupt:
        pass
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
