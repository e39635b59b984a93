/** Wakes the mortgage application that a bank has replied to. @param {Context} context */
function callService(context) {
    const reply = JSON.parse(context.getMessage().value);
    api.process.v1.byInstanceId(reply.application).correlateMessage('bank-reply', {
        decision: reply.decision,
    });
    Logger.info('The bank has replied to {}: {}', nonsensitive(reply.application), reply.decision);
}
