<domain type="kvm">
  <name>${NAME}</name>
  <!-- oscap gives up on checks when it is short of memory. -->
  <memory unit="GiB">6</memory>
  <vcpu>2</vcpu>
  <!-- BIOS, because libvirt takes no internal snapshot of a UEFI guest. -->
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <boot dev="hd"/>
  </os>
  <features><acpi/><apic/></features>
  <!-- Rocky 9 needs x86-64-v2, which QEMU's default CPU lacks. -->
  <cpu mode="host-passthrough"/>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2"/>
      <source file="${DIR}/disk.qcow2"/>
      <target dev="vda" bus="virtio"/>
    </disk>
    <disk type="file" device="cdrom">
      <driver name="qemu" type="raw"/>
      <source file="${DIR}/seed.iso" startupPolicy="optional"/>
      <target dev="sda" bus="sata"/>
      <readonly/>
    </disk>
    <interface type="network">
      <mac address="${MAC}"/>
      <source network="${NAME}"/>
      <model type="virtio"/>
    </interface>
    <console type="pty"><target type="serial"/></console>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
  </devices>
</domain>
