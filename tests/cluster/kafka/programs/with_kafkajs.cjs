// A member of a group.

const { readFileSync } = require("node:fs");
const { Kafka, logLevel } = require("kafkajs");

async function main([servers, groupId, topic, ca, mechanism, username, password]) {
  const security = ca && { ssl: { ca: readFileSync(ca) }, sasl: { mechanism, username, password } };
  const logCreator = () => (entry) => console.error(entry.log.message);
  const settings = { brokers: servers.split(","), logLevel: logLevel.WARN, logCreator };
  const timing = { sessionTimeout: 6000, heartbeatInterval: 500, maxWaitTimeInMs: 500 };
  const consumer = new Kafka({ ...settings, ...security }).consumer({ groupId, ...timing });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => {
      console.log(`${partition} ${message.offset} ${message.key}`);
    },
  });
}

main(process.argv.slice(2));
