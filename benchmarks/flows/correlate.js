function callService(context) {
    const event = JSON.parse(context.getMessage().value);
    api.process.v1.byInstanceId(event.processInstanceId).correlateMessage(event.messageName, null);
}
