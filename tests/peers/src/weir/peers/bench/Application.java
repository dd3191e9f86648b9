package weir.peers.bench;

/** A running engine, with the topic that feeds it and the one that it writes. */
record Application(String engine, Child process, Input input, Output output) {}
