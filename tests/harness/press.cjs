// The press of press.py on node-opcua's server. It takes its port, and a folder for certificates.
const { DataType, MessageSecurityMode, OPCUACertificateManager, OPCUAServer, SecurityPolicy, StatusCodes } = require("node-opcua");

async function main(port, rootFolder) {
  const server = new OPCUAServer({
    port: Number(port),
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    serverCertificateManager: new OPCUACertificateManager({ rootFolder, automaticallyAcceptUnknownCertificate: true }),
    securityModes: [MessageSecurityMode.SignAndEncrypt],
    securityPolicies: [SecurityPolicy.Basic256Sha256],
    allowAnonymous: false,
    userManager: { isValidUser: (name, password) => name === "metroline" && password === "the press's password" },
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const plant = space.registerNamespace("urn:plant");
  const press = plant.addObject({ organizedBy: space.rootFolder.objects, nodeId: "s=Press", browseName: "Press" });
  for (const [name, value, dataType] of [["Temperature", 20, "Float"], ["SetPoint", 0, "Int16"], ["Recipe", "none", "String"], ["Serial", 7, "Int16"]]) {
    const accessLevel = name === "Serial" ? "CurrentRead" : "CurrentRead | CurrentWrite";
    const node = plant.addVariable({ componentOf: press, nodeId: `s=Press.${name}`, browseName: name, dataType, accessLevel });
    node.setValueFromSource({ dataType, value });
  }
  const number = [{ name: "number", dataType: DataType.UInt16 }];
  plant.addMethod(press, { nodeId: "s=Press.Double", browseName: "Double", inputArguments: number, outputArguments: number })
    .bindMethod(async ([{ value }], _) => ({ statusCode: StatusCodes.Good, outputArguments: [{ dataType: DataType.UInt16, value: 2 * value }] }));
  await server.start();
}

main(...process.argv.slice(2));
