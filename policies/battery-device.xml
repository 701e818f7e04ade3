<?xml version="1.0" encoding="UTF-8"?>
<!-- A device that does less as its battery runs down. With no battery, none of this applies. -->
<policies type="DNF">
  <!-- Nearly empty: stopping comes before anything else. Stored events are kept. -->
  <policy type="simple" name="min_battery" value="5%" action="stop" repetitions="3" priority="1"/>

  <!-- Low: collect less often, and say so. -->
  <policy type="simple" name="min_battery" value="20%" action="throttle" repetitions="3" priority="2"/>
  <policy type="simple" name="min_battery" value="20%" action="alert" repetitions="3"/>

  <!-- Half empty: the radio costs power too, so move only work that keeps the CPU busy. -->
  <policy type="composed" action="offloading" repetitions="10">
    <rule name="min_battery" value="50%"/>
    <rule name="max_cpu" value="30%"/>
  </policy>
</policies>
