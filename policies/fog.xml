<?xml version="1.0" encoding="UTF-8"?>
<!-- A fog server. In CNF a policy needs one of its rules, and an action all of its policies. -->
<policies type="CNF">
  <!-- Shed work when the server is short of CPU or memory... -->
  <policy type="composed" action="offloading" repetitions="5">
    <rule name="max_memory" value="80%" priority="1"/>
    <rule name="max_cpu" value="75%" priority="2"/>
  </policy>
  <!-- ...and that shows in its responses. -->
  <policy type="composed" action="offloading" repetitions="3">
    <rule name="max_cep_response_time" value="500ms"/>
    <rule name="max_cep_response_time" value="3s" statistic="max"/>
  </policy>

  <policy type="composed" action="alert" repetitions="30">
    <rule name="connection" value="down"/>
    <rule name="max_memory" value="90%"/>
  </policy>
</policies>
