"""Everything that touches the insides of Faust or aiokafka."""
