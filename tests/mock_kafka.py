"""A Kafka cluster that needs no broker process."""

import uuid


class MockKafka:
    """librdkafka's mock cluster, which lives as long as `producer`."""

    def __init__(self):
        from confluent_kafka import Producer

        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (node,) = self.producer.list_topics(timeout=10).brokers.values()
        self.client_config = {"bootstrap.servers": f"{node.host}:{node.port}", "log_level": 0}

    def produce_messages(self, values, url=None, partitions=(0,)):
        """Produce `values` to `url`, or to a new topic with four partitions, and return the topic's URL."""
        url = url or f"kafka://{self.client_config['bootstrap.servers']}/{uuid.uuid4().hex}"
        topic = url.rpartition("/")[2]
        for index, value in enumerate(values):
            self.producer.produce(topic, value, partition=partitions[index % len(partitions)])
        self.producer.list_topics(topic, timeout=10)
        assert self.producer.flush(10) == 0
        return url
