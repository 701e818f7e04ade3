<?xml version="1.0" encoding="UTF-8"?>
<!-- A device with little CPU and memory. -->
<policies type="DNF">
  <!-- Move work away before it falls behind. Repetitions let a spike pass. -->
  <policy type="simple" name="max_cpu" value="80%" action="offloading" repetitions="3"/>
  <policy type="simple" name="max_memory" value="75%" action="offloading" repetitions="3"/>
  <policy type="simple" name="max_cep_response_time" value="2s" action="offloading" repetitions="3"/>

  <!-- A window that grows: first the CPU rises, then the memory follows. -->
  <policy type="composed" action="offloading" repetitions="5">
    <rule name="max_cpu" value="50%" order="1"/>
    <rule name="max_memory" value="65%" order="2" priority="1"/>
  </policy>

  <!-- If nobody takes the work, collect less often, and stop before memory runs out. -->
  <policy type="simple" name="max_cpu" value="80%" action="throttle" repetitions="5"/>
  <policy type="simple" name="max_memory" value="92%" action="stop" repetitions="2"/>
</policies>
