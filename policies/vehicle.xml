<?xml version="1.0" encoding="UTF-8"?>
<!-- A vehicle in São Paulo, with a GPS and a mobile link. -->
<policies type="DNF">
  <policy type="simple" name="max_cep_response_time" value="5s" action="offloading" repetitions="3"/>

  <!-- These apply only while work is on a host: look for a better one. -->
  <policy type="simple" name="max_network_latency" value="300ms" action="offloading" repetitions="5"/>
  <policy type="simple" name="min_connection_quality" value="70%" action="offloading" repetitions="5"/>

  <!-- A parked vehicle has little to report. -->
  <policy type="simple" name="min_speed" value="2km/h" action="throttle" repetitions="120"/>

  <!-- Geohash cells of about 36 by 20 km, which cover the middle of the city. -->
  <policy type="simple" name="outside_region" value="6gyc, 6gyf" action="alert" repetitions="10"/>
  <policy type="simple" name="max_speed" value="120km/h" action="alert" repetitions="5"/>
  <policy type="simple" name="connection" value="down" action="alert" repetitions="60"/>
</policies>
