<network>
  <name>${NAME}</name>
  <forward mode="nat"/>
  <ip address="${SUBNET}.1" prefix="24">
    <dhcp>
      <range start="${SUBNET}.100" end="${SUBNET}.110"/>
      <host mac="${MAC}" ip="${GUEST}"/>
    </dhcp>
  </ip>
</network>
